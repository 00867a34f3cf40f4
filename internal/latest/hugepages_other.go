//go:build !linux

package latest

func preferHugePages([]byte) {}
