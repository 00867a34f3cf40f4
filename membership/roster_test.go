package membership

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func testBoot(disk uint64, generation uint32, addr string) boot {
	return boot{meta: meta{Info{Disk: disk}, generation}, addr: addr}
}

func TestWhichBootWins(t *testing.T) {
	generations := map[string]uint32{"old": 1, "new": 2, "fresh": 0, "fresher": 0}
	for _, c := range []struct {
		events, addr string
		alive        bool
	}{
		{"+old +new", "new", true},
		{"+new +old", "new", true},
		{"+fresh +fresher +fresh", "fresher", true},
		{"+old +new -old", "new", true},
		{"+old +new -new", "old", true},
		{"+old +new -new -old", "new", false},
		{"+old +new -old -new", "new", false},
		{"+old -old +fresh", "fresh", true},
		{"+old -old +fresh -fresh", "fresh", false},
	} {
		r := newRoster(testBoot(1, 0, "self"))
		for event := range strings.FieldsSeq(c.events) {
			if name := event[1:]; event[0] == '+' {
				r.markAlive(name, testBoot(2, generations[name], name))
			} else {
				r.markDead(name)
			}
		}
		if got := r.members(); len(got) != 2 || got[1].GossipAddr != c.addr || got[1].Alive != c.alive {
			t.Errorf("%s: got %+v, want %s with alive=%t", c.events, got, c.addr, c.alive)
		}
	}
}

func TestOwnEarlierBootIsOutrankedOnce(t *testing.T) {
	r := newRoster(testBoot(1, 0, "self"))
	r.markAlive("stranger", testBoot(2, 20, "far"))
	r.markAlive("twin", testBoot(1, 4, "twin"))
	r.markAlive("twin", testBoot(1, 9, "twin"))
	if got := r.members(); r.self.generation != 5 || len(got) != 2 || got[0].GossipAddr != "self" {
		t.Errorf("generation %d, members %+v", r.self.generation, got)
	}
}

func TestTheLongestDeadAreForgotten(t *testing.T) {
	r := newRoster(testBoot(1, 0, "self"))
	for disk := range uint64(maxDeadMembers + 10) {
		r.markAlive("boot", testBoot(100+disk, 0, ""))
		r.markDead("boot")
	}
	if got := r.members(); len(got) != 1+maxDeadMembers || got[1].Disk != 110 {
		t.Errorf("%d members, from disk %d", len(got), got[1].Disk)
	}
}

func TestRefusalsAreBoundedAndExpire(t *testing.T) {
	r, now := refusals{}, time.Now()
	for i := range 2 * maxRefusals {
		r.note(fmt.Sprint(i), 0, false, now)
	}
	if len(r.recent(now)) != maxRefusals || r.note("7", 0, false, now.Add(refusalLife)) {
		t.Errorf("kept %d, or took a repeat for news", len(r))
	}
	if got := r.recent(now.Add(refusalLife + time.Second)); len(got) != 1 || got[0] != "7" {
		t.Errorf("left %q", got)
	}
}
