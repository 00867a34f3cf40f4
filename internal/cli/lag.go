package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/units"
)

type lagJSON struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Committed *int64 `json:"committed"`
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
	Records   int64  `json:"lag_records"`
	Ms        int64  `json:"lag_ms"`
	Missed    int64  `json:"missed"`
	Member    string `json:"member"`
}

// position is nil where a group has none.
func position(offset int64) *int64 {
	if offset < 0 {
		return nil
	}
	return &offset
}

func appendLags(to []lagJSON, group string, lags []client.PartitionLag) []lagJSON {
	for _, l := range lags {
		to = append(to, lagJSON{group, l.Topic, l.Partition, position(l.Committed), l.Start, l.End, l.Records, l.Age.Milliseconds(), l.Missed, l.Member})
	}
	return to
}

func topicFlag(usage string, target *[]string) cli.Flag {
	return valueFlag("topic", usage, "", target, func(s string) ([]string, error) {
		name, err := nonEmpty(s)
		return []string{name}, err
	})
}

func (a *app) lagCommand() *cli.Command {
	var (
		only   string
		topics []string
	)
	return a.clusterCommand(cli.Command{
		Name: "lag", Usage: "show what each consumer group has left to read, in records and in age",
		Flags: []cli.Flag{
			valueFlag("group", "show only group `NAME`", "", &only, nonEmpty), topicFlag("show only topic `NAME`", &topics), a.jsonFlag(),
		},
	}, func(c *cli.Context, cluster *client.Client) (err error) {
		groups := []string{only}
		if only == "" {
			if groups, err = groupsReading(c.Context, cluster, topics); err != nil {
				return err
			}
		}
		result := []lagJSON{}
		for _, name := range groups {
			lags, err := cluster.GroupLag(c.Context, name, topics...)
			if justGone := only == "" && errors.Is(err, client.ErrUnknownGroup); err != nil && !justGone {
				return err
			}
			result = appendLags(result, name, lags)
		}
		return a.show(result, func() {
			if len(result) == 0 {
				a.note("There is no lag to show in cluster %s. `millrace group list` shows the groups and their topics.", cluster.Cluster())
				return
			}
			a.lagTable(result)
		})
	})
}

// groupsReading names the groups that read all the topics, which must exist.
func groupsReading(ctx context.Context, cluster *client.Client, topics []string) (names []string, err error) {
	groups, err := cluster.Groups(ctx)
	if err != nil {
		return nil, err
	}
	for _, topic := range topics {
		if _, err := cluster.DescribeTopic(ctx, topic); err != nil {
			return nil, err
		}
		groups = slices.DeleteFunc(groups, func(g client.GroupInfo) bool { return !slices.Contains(g.Topics, topic) })
	}
	for _, g := range groups {
		names = append(names, g.Name)
	}
	return names, nil
}

func (a *app) lagTable(lags []lagJSON) {
	var rows [][]any
	for _, l := range lags {
		committed, age := "", ""
		if l.Committed != nil {
			committed = fmt.Sprint(*l.Committed)
		}
		if d := time.Duration(l.Ms) * time.Millisecond; d >= time.Second {
			age = units.FormatDuration(d.Truncate(time.Second))
		} else if l.Records > 0 {
			age = "<1s"
		}
		rows = append(rows, []any{l.Group, l.Topic, l.Partition, committed, l.End, l.Records, age, l.Missed, l.Member})
	}
	a.table("GROUP\tTOPIC\tPARTITION\tCOMMITTED\tEND\tLAG\tAGE\tMISSED\tMEMBER", rows)
}
