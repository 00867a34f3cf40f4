package cli

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/units"
)

func (a *app) topicCommand() *cli.Command {
	return group("topic", "create, inspect, change and delete topics",
		a.topicCreate(), a.topicList(), a.topicDescribe(), a.topicAlter(), a.topicDelete())
}

func setFlag(settings *map[string]string) cli.Flag {
	return &cli.StringSliceFlag{
		Name: "set", Usage: "give a topic setting as `KEY=VALUE`; may be repeated", KeepSpace: true,
		Action: func(_ *cli.Context, pairs []string) (err error) {
			*settings, err = parseSettings(pairs)
			return err
		},
	}
}

// parseSettings turns sizes such as 2MiB into the plain numbers that Kafka's names take.
func parseSettings(pairs []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !found || key == "" {
			return nil, usagef("--set: %q is not KEY=VALUE; write it like max.message.bytes=2MiB", pair)
		}
		if _, repeated := settings[key]; repeated {
			return nil, usagef("--set: %s is given twice; keep one", key)
		}
		if strings.HasSuffix(key, ".bytes") && value != "-1" {
			n, err := units.ParseBytes(value)
			if err != nil {
				return nil, usagef("--set %s: %w", key, err)
			}
			value = fmt.Sprint(n)
		}
		settings[key] = value
	}
	return settings, nil
}

func (a *app) topicCreate() *cli.Command {
	var spec client.TopicSpec
	return a.clusterCommand(cli.Command{
		Name: "create", ArgsUsage: "NAME", Usage: "create a topic",
		Flags: []cli.Flag{
			valueFlag("partitions", "split the topic into `N` ordered logs", "1", &spec.Partitions, positive),
			valueFlag("replicas", "keep `N` copies", "3, or every node of a smaller cluster", &spec.Replicas, positive),
			setFlag(&spec.Settings), a.jsonFlag(),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		spec.Name = c.Args().First()
		t, err := cluster.CreateTopic(c.Context, spec)
		if err != nil {
			return err
		}
		return a.show(summarize(t), func() {
			a.say("Created topic %s in cluster %s: %s.", t.Name, cluster.Cluster(), shape(t))
			a.say("It keeps every record until you delete the topic.")
		})
	})
}

func (a *app) topicAlter() *cli.Command {
	var change client.TopicChange
	return a.clusterCommand(cli.Command{
		Name: "alter", ArgsUsage: "NAME", Usage: "add partitions or replicas, or change settings",
		Flags: []cli.Flag{
			valueFlag("partitions", "raise the number of partitions to `N`, which changes where keys go", "", &change.Partitions, positive),
			valueFlag("replicas", "raise the number of copies to `N`", "", &change.Replicas, positive),
			setFlag(&change.Set),
			&cli.StringSliceFlag{Name: "unset", Usage: "return the setting `KEY` to its default; may be repeated"},
			a.jsonFlag(),
		},
		Before: func(c *cli.Context) error {
			if !c.IsSet("partitions") && !c.IsSet("replicas") && !c.IsSet("set") && !c.IsSet("unset") {
				return usagef("nothing to change; give --partitions, --replicas, --set or --unset")
			}
			return nil
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		change.Unset = c.StringSlice("unset")
		t, err := cluster.AlterTopic(c.Context, c.Args().First(), change)
		if err != nil {
			return err
		}
		return a.show(summarize(t), func() {
			a.say("Altered topic %s in cluster %s: %s.\n", t.Name, cluster.Cluster(), shape(t))
			a.settingsTable(t)
		})
	})
}

func (a *app) topicDelete() *cli.Command {
	var yes bool
	return a.clusterCommand(cli.Command{
		Name: "delete", ArgsUsage: "NAME", Usage: "delete a topic and all its records",
		Flags: []cli.Flag{switchFlag("yes", "do not ask first", &yes, "y"), a.jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		name := c.Args().First()
		state, err := cluster.DescribeTopic(c.Context, name)
		if err != nil {
			return err
		}
		loss := fmt.Sprintf("topic %s from cluster %s, with %s", name, cluster.Cluster(), contents(state))
		if !yes {
			if err := a.confirm(c.Context, "This deletes "+loss+". It cannot be undone."); err != nil {
				return err
			}
		}
		// The question may have stood for hours, while the name passed to another topic.
		if err := cluster.DeleteTopicByID(c.Context, state.Topic.ID); err != nil {
			return err
		}
		return a.show(summarize(state.Topic), func() { a.say("Deleted %s.", loss) })
	})
}

// contents says how much a topic holds, as far as its leaders can tell.
func contents(t client.TopicState) string {
	var records, bytes int64
	bound := ""
	for _, p := range t.Partitions {
		records, bytes = records+p.End-p.Start, bytes+p.Bytes
		if p.Leader == "" {
			bound = "at least "
		}
	}
	return fmt.Sprintf("%s%s (%s) in %s", bound, plural(records, "record"), units.FormatBytes(bytes), plural(len(t.Partitions), "partition"))
}
