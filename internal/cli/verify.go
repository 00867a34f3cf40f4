package cli

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/urfave/cli/v2"

	"github.com/millrace-io/millrace/client"
)

type verdictJSON struct {
	Topic     string       `json:"topic"`
	Partition int          `json:"partition"`
	End       int64        `json:"end"`
	Agree     bool         `json:"agree"`
	Replicas  []digestJSON `json:"replicas"`
	Problem   string       `json:"problem,omitempty"` // why there was no comparison
}

type digestJSON struct {
	Node    string `json:"node"`
	Hash    string `json:"hash,omitempty"`
	Records int64  `json:"records"`
	Problem string `json:"problem,omitempty"`
}

func (a *app) verifyCommand() *cli.Command {
	return a.clusterCommand(cli.Command{
		Name: "verify", ArgsUsage: "[TOPIC]", Usage: "compare the replicas of one topic or all; exit 0 only if they agree",
		Flags: []cli.Flag{a.jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		topics, err := chosenTopics(c, cluster)
		if err != nil {
			return err
		}
		verdicts, err := a.verify(c.Context, cluster, topics)
		if err != nil {
			return err
		}
		return a.showVerdicts(verdicts)
	})
}

func chosenTopics(c *cli.Context, cluster *client.Client) ([]client.TopicInfo, error) {
	if !c.Args().Present() {
		return cluster.Topics(c.Context)
	}
	state, err := cluster.DescribeTopic(c.Context, c.Args().First())
	return []client.TopicInfo{state.Topic}, err
}

// verify takes one partition at a time, to spare the disks, and carries on past one that fails.
func (a *app) verify(ctx context.Context, cluster *client.Client, topics []client.TopicInfo) ([]verdictJSON, error) {
	verdicts := []verdictJSON{}
	for _, t := range topics {
		for p := range t.Partitions {
			verdicts = append(verdicts, verdictJSON{Topic: t.Name, Partition: p, Replicas: []digestJSON{}})
		}
	}
	var done atomic.Int64
	defer a.progress(func() string { return fmt.Sprintf("Compared %d of %d partitions", done.Load(), len(verdicts)) })()
	for i := range verdicts {
		v := &verdicts[i]
		result, err := cluster.Verify(ctx, v.Topic, v.Partition)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if v.End, v.Agree = result.End, result.Agree; err != nil {
			v.Agree, v.Problem = false, err.Error()
		}
		for _, r := range result.Replicas {
			digest := digestJSON{Node: r.Node, Records: r.Records, Problem: r.Problem}
			if r.Problem == "" {
				digest.Hash = fmt.Sprintf("%016x", r.Hash)
			}
			v.Replicas = append(v.Replicas, digest)
		}
		done.Add(1)
	}
	return verdicts, nil
}

func (a *app) showVerdicts(verdicts []verdictJSON) error {
	var rows [][]any
	failed := 0
	for _, v := range verdicts {
		rows = append(rows, []any{v.Topic, v.Partition, v.End, v.result()})
		if !v.Agree {
			failed++
		}
	}
	err := a.show(verdicts, func() {
		if len(rows) == 0 {
			a.note("The cluster has no topics to compare.")
			return
		}
		a.table("TOPIC\tPARTITION\tEND\tRESULT", rows)
	})
	if failed > 0 {
		return fmt.Errorf("%d of %s did not pass; `millrace status` shows nodes and replicas that are out of service",
			failed, plural(len(verdicts), "partition"))
	}
	return err
}

func (v verdictJSON) result() string {
	if v.Problem != "" {
		return "not compared: " + v.Problem
	}
	if v.Agree {
		return "ok, " + plural(len(v.Replicas), "replica")
	}
	details := make([]string, len(v.Replicas))
	for i, r := range v.Replicas {
		if details[i] = r.Node + ": " + r.Problem; r.Problem == "" {
			details[i] += plural(r.Records, "record") + ", hash " + r.Hash
		}
	}
	return "FAILED: " + strings.Join(details, "; ")
}
