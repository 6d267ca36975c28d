package fields

import "testing"

func TestWhatIsOfferedOnAKSByDefault(t *testing.T) {
	catalog := catalogOf(t, Args{})
	for key, want := range map[string]bool{
		"topology.kubernetes.azure.com/sub-fault-domain":   true,
		"topology.kubernetes.azure.com/interconnect-group": true,
		"kubernetes.azure.com/priority":                    true,
		// Regular nodes lack it, so a pod that read it would go only to spot nodes.
		"kubernetes.azure.com/scalesetpriority": false,
		// These name the operator's resource group and network.
		"kubernetes.azure.com/cluster":        false,
		"kubernetes.azure.com/network-subnet": false,
	} {
		if got := catalog.Lookup(key) != nil; got != want {
			t.Errorf("%s is offered: got %t, want %t", key, got, want)
		}
	}
}
