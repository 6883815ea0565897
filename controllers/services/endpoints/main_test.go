package endpoints

import (
	"flag"
	"log"
	"testing"
)

func TestMain(m *testing.M) {
	// A failing property must fail every time. -rapid.seed tries other cases.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
