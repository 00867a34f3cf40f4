// Turbines writes simulated readings to a cluster, and then reads the topic back to find each
// turbine's highest temperature. Start a cluster with "millrace dev", then "go run ./examples/turbines".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/millrace-io/millrace/client"
)

type reading struct {
	Celsius float64 `json:"celsius"`
}

var temps = client.NewTopic("example.temps", client.String, client.JSON[reading]())

func main() {
	server := flag.String("server", "127.0.0.1", "a node, as HOST or HOST:PORT")
	flag.Parse()
	if err := run(context.Background(), *server, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server string, out io.Writer) error {
	c, err := client.Dial(ctx, client.Config{Servers: []string{server}})
	if err != nil {
		return err
	}
	defer c.Close(ctx)

	_, err = c.CreateTopic(ctx, client.TopicSpec{Name: temps.Name(), Partitions: 3})
	if err != nil && !errors.Is(err, client.ErrTopicExists) {
		return err
	}
	if err := simulate(ctx, c); err != nil {
		return err
	}
	return report(ctx, c, out)
}

func simulate(ctx context.Context, c *client.Client) error {
	w := temps.Writer(c)
	for minute := range 24 * 60 {
		for turbine := range 4 {
			r := reading{Celsius: 40 + float64(5*turbine+minute%20)}
			if err := w.Write(ctx, fmt.Sprint("turbine-", turbine), r); err != nil {
				return errors.Join(err, w.Close(ctx))
			}
		}
	}
	return w.Close(ctx)
}

func report(ctx context.Context, c *client.Client, out io.Writer) error {
	highest := map[string]float64{}
	for r, err := range temps.Read(ctx, c, client.ReadConfig{}) {
		if err != nil {
			return err
		}
		highest[r.Key] = max(highest[r.Key], r.Value.Celsius)
	}
	for _, turbine := range slices.Sorted(maps.Keys(highest)) {
		fmt.Fprintf(out, "%s peaked at %.0f °C\n", turbine, highest[turbine])
	}
	return nil
}
