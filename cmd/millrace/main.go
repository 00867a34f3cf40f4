// Command millrace runs Millrace nodes and talks to them.
package main

import (
	"os"

	"github.com/millrace-io/millrace/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
