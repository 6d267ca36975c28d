package manifest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

func readDump(text string) error {
	budget := new(textfile.Budget)
	return textfile.Stream[runtime.Object]{Budget: budget, MaxBytes: MaxFileBytes, Keep: func(runtime.Object) error { return nil },
		Decode: func(value []byte) (runtime.Object, error) {
			_, err := KindOf(value)
			return nil, cmp.Or(err, DecodeDumped(value, budget, &v1.Node{}))
		}}.Read(strings.NewReader(text))
}

func TestALongListMustBeReadToItsEnd(t *testing.T) {
	node := `{"kind": "Node", "metadata": {"name": "` + strings.Repeat("n", 200) + `"}}`
	items := strings.Repeat("- "+node+"\n", 2000)
	for name, text := range map[string]string{
		"YAML":              "items:\n" + items,
		"JSON":              `{"items": [` + strings.Repeat(node+",", 2000) + node + "]}",
		"an end in a batch": "items:\n- kind: Node\r...\r" + items + "kind: List\n",
	} {
		if err := readDump(text); !strings.Contains(fmt.Sprint(err), "cut short") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOnlyAQuantityIsRefusedForItsExponent(t *testing.T) {
	for rest, refused := range map[string]bool{
		`"metadata": {"labels": {"commit": "12e4567"}}`:            false,
		`"status": {"capacity": {"cpu": 1e-999999999}}`:            false,
		`"status": {"capacity": {"cpu": "1e-999999999"}}`:          true,
		`"status": {"capacity": {"cpu": "+.5E+0999999999"}}`:       true,
		"\"status\": {\"capacity\": {\"cpu\": \"\u00a01e-9999\"}}": true,
	} {
		if err := readDump(`{"kind": "Node", ` + rest + "}"); (err != nil) != refused {
			t.Errorf("%s: got %v", rest, err)
		}
	}
}
