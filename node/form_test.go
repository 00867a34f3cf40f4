package node

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace-io/millrace/membership"
)

// meeting returns empty nodes with disks from 1, which all see each other.
func meeting(count, expect int) []membership.Member {
	var members []membership.Member
	for n := range count {
		members = append(members, membership.Member{Alive: true, Info: membership.Info{Name: fmt.Sprint("n", n), Disk: uint64(n + 1), Expect: expect}})
	}
	_, _, view := decideCluster(1, members)
	for n := range members {
		members[n].View = view
	}
	return members
}

func TestAClusterFormsOnce(t *testing.T) {
	with := func(members []membership.Member, change func(last *membership.Member)) []membership.Member {
		change(&members[len(members)-1])
		return members
	}
	for name, c := range map[string]struct {
		self     uint64
		members  []membership.Member
		join     uint64
		founders []uint64
	}{
		"alone":                    {1, meeting(1, 1), 0, []uint64{1}},
		"the first of three forms": {1, meeting(3, 3), 0, []uint64{1, 2, 3}},
		"the others wait for it":   {2, meeting(3, 3), 0, nil},
		"four have three voters":   {1, meeting(4, 3), 0, []uint64{1, 2, 3}},
		"too few":                  {1, meeting(2, 3), 0, nil},
		"only joining":             {1, meeting(3, 0), 0, nil},
		"one sees other nodes":     {1, with(meeting(3, 3), func(m *membership.Member) { m.View++ }), 0, nil},
		"one expects more":         {1, with(meeting(3, 3), func(m *membership.Member) { m.Expect = 5 }), 0, nil},
		"a name twice":             {1, with(meeting(3, 3), func(m *membership.Member) { m.Name = "n0" }), 0, nil},
		"one has a cluster":        {1, with(meeting(4, 3), func(m *membership.Member) { m.ClusterID = 9 }), 9, nil},
		"one had, and is down":     {1, append(meeting(3, 3), membership.Member{Info: membership.Info{Disk: 4, ClusterID: 9}}), 0, nil},
	} {
		if join, founders, _ := decideCluster(c.self, c.members); join != c.join || !slices.Equal(founders, c.founders) {
			t.Errorf("%s: joins %d and founds with %v", name, join, founders)
		}
	}
}
