package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/pipeline"
	"github.com/millrace-io/millrace/internal/recordtext"
	"github.com/millrace-io/millrace/internal/units"
)

const (
	maxSample        = 1_000_000
	maxShownRejected = 10
	maxShownBlank    = 20
)

func (a *app) pipelineCommand() *cli.Command {
	kind := jobKind{name: pipeline.KindName, loses: "Its position, its open windows and all else that it remembers go.", forget: pipeline.Forget}
	return group("pipeline", "filter, reduce and merge topics, by flows that the cluster runs", append([]*cli.Command{
		a.pipelinePutCommand("add", "declare a pipeline from a YAML file, or standard input with -", client.PutJobOptions{Create: true}),
		a.pipelinePutCommand("alter", "replace a pipeline's settings; it keeps its position and state", client.PutJobOptions{Replace: true}),
	}, a.jobCommands(kind)...)...)
}

func (a *app) pipelinePutCommand(verb, usage string, options client.PutJobOptions) *cli.Command {
	var dryRun bool
	trial := pipeline.Trial{Sample: 1000}
	return leaf(cli.Command{
		Name: verb, ArgsUsage: "NAME FILE", Usage: usage,
		Flags: append([]cli.Flag{
			switchFlag("dry-run", "print what it would write for real records, and change nothing", &dryRun),
			valueFlag("sample", "in a dry run, read `N` records", "1000", &trial.Sample, between(1, maxSample)),
			valueFlag("from", "in a dry run, begin at `WHERE`: start, an offset, an RFC 3339 time, a date, or a duration ago", "the latest records", &trial.From,
				func(s string) (*client.Origin, error) {
					origin, err := recordtext.ParseOrigin(s, time.Now())
					return &origin, err
				}),
			a.jsonFlag(),
		}, a.remoteFlags()...),
		Action: func(c *cli.Context) error {
			if !dryRun && (c.IsSet("sample") || c.IsSet("from")) {
				return usagef("--sample and --from are for --dry-run; to skip what is written already, put start: end in the file")
			}
			name := c.Args().First()
			p, err := a.readPipeline(c.Context, name, c.Args().Get(1))
			if err != nil {
				return err
			}
			return a.use(c.Context, func(cluster *client.Client) error {
				if dryRun {
					return a.tryPipeline(c.Context, cluster, p, trial)
				}
				return a.putJob(c.Context, cluster, client.JobSpec{Kind: pipeline.KindName, Name: name, Spec: p.JSON()}, options)
			})
		},
	})
}

func (a *app) readPipeline(ctx context.Context, name, path string) (*pipeline.Pipeline, error) {
	text, err := a.readYAML(ctx, path)
	if err != nil {
		return nil, err
	}
	var e entry
	if err := decodeYAML(text, &e, "from, to and steps as a mapping"); err != nil {
		if strings.HasPrefix(err.Error(), "yaml: ") {
			err = fmt.Errorf("%w\nIndent with spaces, not tabs. Put single quotes around a glob, and around an expression that begins with a quote or a bracket, or has a colon", err)
		}
		return nil, err
	}
	// So that an entry of a declaration can be tried as it is.
	named := name
	if err := e.take("name", &named); err != nil || named != name {
		return nil, fmt.Errorf("the file gives the pipeline another name than %s; leave its name out", name)
	} else if _, many := e["pipelines"]; many {
		return nil, errors.New("the file has a list of pipelines; give that to millrace apply, or put one pipeline in a file of its own")
	}
	return pipeline.FromYAML(e)
}

func parsePipeline(name string, e entry) (declared, error) {
	p, err := pipeline.FromYAML(e)
	if err != nil {
		return nil, err
	}
	return declaredJob{client.JobSpec{Kind: pipeline.KindName, Name: name, Spec: p.JSON()}}, nil
}

func (a *app) tryPipeline(ctx context.Context, cluster *client.Client, p *pipeline.Pipeline, trial pipeline.Trial) error {
	var line []byte
	encoder, rejected := recordtext.NewEncoder(string(p.To)), 0
	var schemas schemaDecoder
	schemas.open(ctx, a, cluster)
	trial.Output = func(r *client.Record) {
		if a.json {
			line = append(schemas.extend(encoder.Append(line[:0], r), string(p.To), r), '\n')
		} else if line = append(appendEscaped(line[:0], r.Key), '\t'); r.Value == nil {
			line = append(line, "(deleted)\n"...)
		} else {
			line = append(appendEscaped(line, schemas.text(string(p.To), r, r.Value)), '\n')
		}
		_, _ = a.stdout.Write(line) // it keeps the error
	}
	trial.Rejected = func(err error) {
		if rejected++; rejected <= maxShownRejected {
			a.note("%v", err)
		}
	}
	tally, err := p.Try(ctx, cluster, trial)
	if _ = a.stdout.Flush(); err != nil || schemas.failure != nil {
		return cmp.Or(err, schemas.failure)
	}
	a.note("From %s (%s), it would write %d (%s) to %s. Nothing was changed.",
		plural(tally.Read, "record"), units.FormatBytes(tally.ReadBytes), tally.Written, units.FormatBytes(tally.WrittenBytes), p.To)
	if len(tally.Blank) > 0 {
		a.note("millrace: warning: %.100q would be null in every record; if the input has values for that, a step may misspell a field", tally.Blank[:min(len(tally.Blank), maxShownBlank)])
	}
	if tally.Rejected > 0 && p.DeadLetters == "" {
		return fmt.Errorf("%s would stop the pipeline; correct the step, or set dead_letters to put such records aside", plural(tally.Rejected, "record"))
	} else if tally.Rejected > 0 {
		a.note("%s would go to %s.", plural(tally.Rejected, "record"), p.DeadLetters)
	}
	return nil
}
