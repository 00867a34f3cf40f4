package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/record"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	address, stop := startNode()
	defer stop()

	ctx := context.Background()
	c, err := client.Dial(ctx, client.Config{Servers: []string{address}})
	check(err)
	defer c.Close(ctx)

	_, err = c.CreateTopic(ctx, client.TopicSpec{Name: "scada.temps"})
	check(err)

	type Reading struct{ Celsius float64 }
	temps := client.NewTopic("scada.temps", client.String, client.JSON[Reading]())

	pos, err := temps.Send(ctx, c, "turbine-7", Reading{Celsius: 61.5})
	check(err)
	fmt.Println("stored at offset", pos.Offset)

	for r, err := range temps.Read(ctx, c, client.ReadConfig{}) {
		check(err)
		fmt.Println(r.Key, r.Value.Celsius)
	}
	// Output:
	// stored at offset 0
	// turbine-7 61.5
}

func ExampleWriter() {
	ctx, c, stop := startWithTopic("events")
	defer stop()

	w := c.Writer("events", client.WriterConfig{Compression: record.Zstd})
	for i := range 10_000 {
		check(w.Write(ctx, client.Message{Value: fmt.Appendf(nil, "event %d", i)}))
	}
	check(w.Close(ctx))

	offsets, err := c.Offsets(ctx, "events", 0)
	check(err)
	fmt.Println(offsets.Start, offsets.End)
	// Output: 0 10000
}

func ExampleClient_Read() {
	ctx, c, stop := startWithTopic("events", "started", "tripped")
	defer stop()

	lastHour := client.ReadConfig{From: client.AtTime(time.Now().Add(-time.Hour)), Follow: true}
	for r, err := range c.Read(ctx, "events", lastHour) {
		check(err)
		fmt.Printf("%d %s\n", r.Offset, r.Value)
		if string(r.Value) == "tripped" {
			break
		}
	}
	// Output:
	// 0 started
	// 1 tripped
}

func ExampleClassOf() {
	ctx, c, stop := startWithTopic("events")
	defer stop()

	_, err := c.Send(ctx, "evnets", client.Message{Value: []byte("started")})
	fmt.Println(errors.Is(err, client.ErrUnknownTopic), client.ClassOf(err))
	// Output: true refused
}

func ExampleMissedError() {
	ctx, c, stop := startWithTopic("events", "started", "tripped", "reset")
	defer stop()

	_, err := c.Trim(ctx, "events", 0, 2)
	check(err)

	for r, err := range c.Read(ctx, "events", client.ReadConfig{}) {
		if missed, ok := errors.AsType[*client.MissedError](err); ok {
			fmt.Println("lost offsets from", missed.From, "up to", missed.To)
			continue
		}
		check(err)
		fmt.Printf("%d %s\n", r.Offset, r.Value)
	}
	// Output: 2 reset
}

func ExampleTopic_Watch() {
	ctx, c, stop := startWithTopic("valves")
	defer stop()

	valves := client.NewTopic("valves", client.String, client.String)
	_, err := valves.Send(ctx, c, "v1", "open")
	check(err)

	var saved client.Bookmark
	for change, err := range valves.Watch(ctx, c) {
		check(err)
		if saved = change.Bookmark(); change.Kind == client.CaughtUp {
			break
		}
		fmt.Println(change.Kind, change.Key, change.Value)
	}

	_, err = valves.Delete(ctx, c, "v1")
	check(err)

	for change, err := range valves.WatchWith(ctx, c, client.WatchConfig{Resume: saved}) {
		check(err)
		if change.Kind == client.CaughtUp {
			break
		}
		fmt.Println(change.Kind, change.Key)
	}
	// Output:
	// current v1 open
	// deleted v1
}
