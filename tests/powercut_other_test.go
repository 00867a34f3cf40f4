//go:build powercut && !linux

package tests

import "testing"

func TestPowerCut(t *testing.T) {
	t.Skip("power cuts need Linux, for loop-mounted ext4 images")
}
