package client_test

import (
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/client"
)

func ExampleTopic_Consume() {
	ctx, c, stop := startWithTopic("scada.temps", "61.5", "88", "62")
	defer stop()

	temps := client.NewTopic("scada.temps", client.String, client.JSON[float64]())
	for rec, err := range temps.Consume(ctx, c, client.Group{Name: "historian"}) {
		check(err)
		fmt.Println(rec.Offset, rec.Value)
		if rec.Value > 80 {
			rec.Done() // or it would come again
			break
		}
	}
	for rec, err := range temps.Consume(ctx, c, client.Group{Name: "historian", StopAtEnd: true}) {
		check(err)
		fmt.Println("resumed at", rec.Offset)
	}
	// Output:
	// 0 61.5
	// 1 88
	// resumed at 2
}

func ExampleClient_Consume() {
	ctx, c, stop := startWithTopic("scada.events", "started", "tripped")
	defer stop()

	archive := client.Group{Name: "archive", Manual: true, StopAtEnd: true}
	for rec, err := range c.Consume(ctx, archive, "scada.*") {
		check(err)
		fmt.Printf("%s: %s\n", rec.Topic, rec.Value)
		if err := rec.Commit(ctx); !errors.Is(err, client.ErrRevoked) {
			check(err)
		}
	}
	// Output:
	// scada.events: started
	// scada.events: tripped
}

func ExampleClient_GroupLag() {
	ctx, c, stop := startWithTopic("events", "started", "tripped", "reset")
	defer stop()

	_, err := c.ResetGroup(ctx, "alarms", client.GroupReset{Topics: []string{"events"}, To: client.AtOffset(1)})
	check(err)

	lags, err := c.GroupLag(ctx, "alarms")
	check(err)
	for _, lag := range lags {
		fmt.Println(lag.Topic, lag.Partition, "has", lag.Records, "to read")
	}
	// Output: events 0 has 2 to read
}
