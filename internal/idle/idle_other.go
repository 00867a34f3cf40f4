//go:build !linux

package idle

func lowerPriority() bool { return true }
