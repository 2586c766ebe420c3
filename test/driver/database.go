package driver

import (
	"cmp"
	"context"
	"log"
	"os"

	"github.com/go-logr/logr"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// Server is a real northbound database, which one Controller after another can use.
type Server struct{ socket string }

// Serve calls run with a Server that lasts as long. It returns what run does, and is meant for a TestMain.
func Serve(run func(Server) int) int {
	klog.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "ovnlb-")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is only a temporary directory.
	socket, stop, err := lab.StartNorthbound(dir)
	if err != nil {
		log.Print(err)
		return 1
	}
	defer stop() //nolint:errcheck // The server also ends with this process.
	return run(Server{socket})
}

// Open starts a session. The caller must close the connection.
func (s Server) Open(ctx context.Context, touched func(northbound.Touched)) (*northbound.Session, *ovsdb.Conn, error) {
	client := ovsdb.Client{
		Database: northbound.Database, Timeouts: ovsdb.DefaultTimeouts(), Endpoints: []ovsdb.Endpoint{{Scheme: ovsdb.Unix, Address: s.socket}},
	}
	conn, err := client.Connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	session, err := northbound.Open(ctx, conn, touched)
	return session, conn, err
}

// Wipe deletes all that a controller has stored, as someone else would.
func (c *Controller) Wipe() { c.empty("Load_Balancer", "Chassis_Template_Var") }

func (c *Controller) empty(tables ...string) {
	var operations []libovsdb.Operation
	for _, table := range tables {
		everyRow := libovsdb.NewCondition("_uuid", libovsdb.ConditionNotEqual, ovsdb.EncodeUUID(ovsdb.UUID{}))
		operations = append(operations, libovsdb.Operation{Op: libovsdb.OperationDelete, Table: table, Where: []libovsdb.Condition{everyRow}})
	}
	c.must(c.conn.Transact(c.t.Context(), operations...))
}

// SetRouterPort gives a VPC's router a port on a Subnet, in place of all that it has.
func (c *Controller) SetRouterPort(vpc, subnet, mac string) {
	port := libovsdb.Row{"name": vpc + "-" + subnet, "mac": mac, "networks": "192.0.2.1/24"}
	c.must(c.conn.Transact(c.t.Context(),
		libovsdb.Operation{Op: libovsdb.OperationInsert, Table: "Logical_Router_Port", UUIDName: "port", Row: port},
		libovsdb.Operation{
			Op: libovsdb.OperationUpdate, Table: "Logical_Router", Row: libovsdb.Row{"ports": libovsdb.UUID{GoUUID: "port"}},
			Where: []libovsdb.Condition{libovsdb.NewCondition("name", libovsdb.ConditionEqual, vpc)},
		}))
}

// playKubeOVN gives a Subnet its switch, and its VPC a router. Neither is ever deleted.
func (c *Controller) playKubeOVN(subnet *cluster.Subnet) {
	var operations []libovsdb.Operation
	if _, exists := c.Session.Switches()[subnet.Name]; !exists && subnet.HasSwitch {
		operations = append(operations, libovsdb.Operation{Op: libovsdb.OperationInsert, Table: "Logical_Switch", Row: libovsdb.Row{"name": subnet.Name}})
	}
	if vpc := cmp.Or(subnet.VPC, c.options.DefaultVPC); !c.Session.HasRouter(vpc) {
		operations = append(operations, libovsdb.Operation{Op: libovsdb.OperationInsert, Table: "Logical_Router", Row: libovsdb.Row{"name": vpc}})
	}
	if len(operations) > 0 {
		c.must(c.conn.Transact(c.t.Context(), operations...))
	}
}
