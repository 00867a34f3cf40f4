//go:build deploy && linux

package deploy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// fleet is the example's hub and two sites, with one node at the hub.
type fleet struct {
	*control
	hub, small *host
	site       []*host
	load       *load
	old, next  string // two builds
}

// TestDeploy is one story, and each step begins where the last ended. The site is under load from its deployment on.
func TestDeploy(t *testing.T) {
	t.Log(strings.SplitN(run(t, "sh", "-c", `LC_ALL=C.UTF-8 "$DEPLOY_ANSIBLE" --version 2>/dev/null`), "\n", 2)[0])
	run(t, "sh", "-ec", network)
	f := &fleet{hub: newHost(t, "hub", 'a'), small: newHost(t, "site2", 'a'), old: os.Getenv("DEPLOY_OLD"), next: os.Getenv("DEPLOY_NEXT")}
	f.site = []*host{newHost(t, "site1", 'a'), newHost(t, "site1", 'b'), newHost(t, "site1", 'c')}
	f.control = newControl(t, append([]*host{f.hub, f.small}, f.site...), f.old)

	t.Run("check bare hosts", f.checkBare)
	f.deploy(t)
	f.load = startLoad(t, f.site)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"rerun", f.rerun},
		{"lack the CA", f.lackTheCA},
		{"declare", f.declare},
		{"reconfigure", f.reconfigure},
		{"upgrade and roll back", f.upgrade},
		{"stop at a broken release", f.brokenRelease},
		{"refuse with a node down", f.nodeDown},
		{"replace", f.replace},
		{"add and remove", f.addAndRemove},
		{"rotate", f.rotate},
		{"back up", f.backUp},
	} {
		if !t.Run(step.name, step.run) {
			t.FailNow()
		}
		f.load.awaitProgress(t)
	}
	f.load.stop()
	must(t, f.load.writer.Close(t.Context()))
	t.Run("rotate expired certificates", f.rotateExpired)
	f.load.judge(t, f.site[0], f.hub)
	for _, h := range f.hosts {
		wantNoSecret(t, "the journal of "+h.name, h.run(t, "sudo journalctl --no-pager --all"))
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Fatalf("%s was made: %v", path, err)
	}
}

// undisturbed returns a function that fails if any of the hosts' nodes has restarted since.
func undisturbed(t *testing.T, hosts ...*host) func() {
	t.Helper()
	before := starts(t, hosts...)
	return func() {
		t.Helper()
		if now := starts(t, hosts...); !slices.Equal(before, now) {
			t.Fatalf("a node restarted: %v, then %v", before, now)
		}
	}
}

func (f *fleet) checkBare(t *testing.T) {
	if f.play(t, "deploy.yml", nil, "--check", "--limit=site2") == 0 {
		t.Error("it foresaw no change")
	}
	f.small.run(t, "! test -e /etc/millrace && ! test -e /opt/millrace && ! id millrace")
	f.refuses(t, "lacks the CA", "deploy.yml", nil, "--limit=site1-a")
	wantAbsent(t, secrets)
}

func (f *fleet) deploy(t *testing.T) {
	f.play(t, "deploy.yml", nil)
	for _, h := range f.site {
		wantText(t, h.run(t, "millrace status"), "is healthy: 3 nodes")
	}
	if !f.site[0].reaches(t, f.hub) || f.hub.reaches(t, f.site[0]) || f.small.reaches(t, f.site[0]) {
		t.Fatal("the firewall is not outbound-only")
	}
	unit := f.site[0].run(t, "systemctl show millrace --property Type,WatchdogUSec,ProtectSystem,User,UnitFileState")
	for _, property := range []string{"Type=notify", "WatchdogUSec=1min", "ProtectSystem=strict", "User=millrace", "UnitFileState=enabled"} {
		wantText(t, unit, property)
	}
	f.small.run(t, "echo 21.5 | millrace produce scada.readings && millrace mirror status hub --wait 2m")
	t.Setenv("MILLRACE_PASSWORD", password)
	wantText(t, run(t, f.old, "consume", "site2.scada.readings", "--server", f.hub.address, "--user", "dashboard",
		"--creds", filepath.Join(secrets, "hub", "ca.pem")), "21.5")
}

func (f *fleet) rerun(t *testing.T) {
	slices.Reverse(f.hosts)
	defer undisturbed(t, f.hosts...)()
	if n := f.play(t, "deploy.yml", nil) + f.play(t, "deploy.yml", nil, "--check", "--limit=site1-b,hub"); n != 0 {
		t.Errorf("%d changes", n)
	}
}

func (f *fleet) lackTheCA(t *testing.T) {
	elsewhere := vars{"millrace_secrets_dir": filepath.Join(work, "elsewhere")}
	f.refuses(t, "lacks the CA", "deploy.yml", elsewhere, "--limit=site1")
	wantAbsent(t, filepath.Join(work, "elsewhere"))
	run(t, f.old, "ca", "init", "--dir", filepath.Join(work, "elsewhere", "site1"))
	f.refuses(t, "is not one that this node trusts", "deploy.yml", elsewhere, "--limit=site1-a")
}

func (f *fleet) declare(t *testing.T) {
	// These also leave out the other topic, the users and the rules.
	declared := func(retention string) vars {
		return vars{"millrace_topics": []vars{{"name": topic, "retention": retention}}, "millrace_rules": []vars{}, "millrace_links": []vars{}}
	}
	f.refuses(t, "retention", "deploy.yml", vars{"millrace_topics": []vars{{"name": "vague"}}}, "--limit=site2")
	shorter := declared("1d")
	shorter["millrace_allow_data_loss"] = "site1"
	f.refuses(t, "add -e millrace_allow_data_loss=site2", "deploy.yml", shorter, "--limit=site2")
	wantText(t, f.small.run(t, "millrace topic describe "+topic), "older than 7d")
	shorter["millrace_allow_data_loss"] = "site2"
	f.play(t, "deploy.yml", shorter, "--limit=site2")
	wantText(t, f.small.run(t, "millrace topic describe "+topic), "older than 1d")

	nothing := declared("")
	nothing["millrace_topics"] = []vars{}
	if n := f.play(t, "deploy.yml", nothing, "--limit=site2"); n != 0 {
		t.Errorf("removing lines made %d changes", n)
	}
	wantText(t, f.small.run(t, "millrace mirror verify hub >/dev/null && millrace consume "+topic), "21.5")

	doubling := declared("1d")
	doubling["millrace_pipelines"] = []vars{{"name": "double", "from": topic, "to": "doubled", "steps": []vars{{"project": "value * 2"}}}}
	if first, again := f.play(t, "deploy.yml", doubling, "--limit=site2"), f.play(t, "deploy.yml", doubling, "--limit=site2"); first == 0 || again != 0 {
		t.Errorf("a pipeline made %d changes, and then %d", first, again)
	}
	wantText(t, f.small.run(t, "millrace pipeline status double --wait 2m >/dev/null && millrace consume doubled"), "43")
}

func (f *fleet) reconfigure(t *testing.T) {
	check := undisturbed(t, f.site...)
	f.refuses(t, "cache-sise", "deploy.yml", vars{"millrace_settings": vars{"cache-sise": "1MiB"}}, "--limit=site1-a")
	f.refuses(t, "another name or folder", "deploy.yml", vars{"millrace_data_dir": "/srv/other", "millrace_mount": ""}, "--limit=site1-a")
	check()

	// With a node down the restart must wait, and the next run must know that it is still owed.
	setting := vars{"millrace_settings": vars{"cache-size": "16MiB"}, "millrace_wait": "3s"}
	f.site[2].run(t, "sudo systemctl stop millrace")
	check = undisturbed(t, f.site[0])
	f.refuses(t, "safe to stop", "deploy.yml", setting, "--limit=site1-a")
	check()
	before := starts(t, f.site...)
	f.vars["millrace_settings"] = setting["millrace_settings"]
	f.play(t, "deploy.yml", nil, "--limit=site1")
	for i, now := range starts(t, f.site...) {
		if now == before[i] {
			t.Errorf("%s did not restart", f.site[i].name)
		}
	}
}
