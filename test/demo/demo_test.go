package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/ovnlb/ovnlb/test/lab"
)

// asDemo makes this test binary behave as the demo, which saves building that.
const asDemo = "OVNLB_TEST_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
		return
	}
	m.Run()
}

func startDemo(t *testing.T, env []string, args ...string) *gexec.Session {
	t.Helper()
	self, err := os.Executable()
	Expect(err).NotTo(HaveOccurred())
	cmd := exec.Command(self, args...)
	cmd.Env = append(append(os.Environ(), asDemo+"=1"), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	session, err := gexec.Start(cmd, nil, nil)
	Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		session.Kill().Wait(time.Minute)
		if t.Failed() {
			t.Logf("%s%s", session.Out.Contents(), session.Err.Contents())
		}
	})
	return session
}

// keptLab is a demo run with --keep, seen from outside as its user sees it.
type keptLab struct {
	*gexec.Session
	function  string
	examples  [][]byte
	processes []string
}

func awaitKept(session *gexec.Session) keptLab {
	Eventually(session, 3*time.Minute).Should(gbytes.Say("Ctrl-C ends it"))
	out := session.Out.Contents()
	Expect(string(out)).To(ContainSubstring("Every example does what it says."))
	function := regexp.MustCompile(`lab\(\) \{ nsenter --target (\d+) .*`).FindSubmatch(out)
	Expect(function).NotTo(BeNil())
	k := keptLab{Session: session, function: string(function[0]), examples: regexp.MustCompile(`(?m)^  lab .*`).FindAll(out, -1)}

	namespace, err := os.Readlink(fmt.Sprintf("/proc/%s/ns/pid", function[1]))
	Expect(err).NotTo(HaveOccurred())
	links, err := filepath.Glob("/proc/[0-9]*/ns/pid")
	Expect(err).NotTo(HaveOccurred())
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && target == namespace {
			k.processes = append(k.processes, link)
		}
	}
	Expect(len(k.processes)).To(BeNumerically(">", 20))
	return k
}

// tryExamples runs the commands that the demo printed.
func (k keptLab) tryExamples() {
	script := "set -e\n" + k.function
	for _, example := range k.examples {
		script += "\n" + string(example)
	}
	session, err := gexec.Start(exec.Command("bash", "-c", script), nil, nil)
	Expect(err).NotTo(HaveOccurred())
	defer session.Kill()
	Eventually(session, time.Minute).Should(gexec.Exit(0), func() string { return string(session.Err.Contents()) })
	for _, text := range []string{"service/slr-nginx", "SwitchLBRule/nginx", lab.FlowCookie, "nginx-node-1 10.16.0.2", "ovn-northd.log"} {
		Expect(session.Out).To(gbytes.Say(regexp.QuoteMeta(text)))
	}
}

func (k keptLab) survivors() []string {
	var alive []string
	for _, link := range k.processes {
		// A zombie has no mounts left.
		if _, err := os.Readlink(filepath.Join(filepath.Dir(link), "mnt")); err == nil {
			alive = append(alive, link)
		}
	}
	return alive
}

func TestTwoLabsRunAtOnceAndLeaveNothing(t *testing.T) {
	RegisterTestingT(t)
	temp := t.TempDir()
	sessions := []*gexec.Session{startDemo(t, []string{"TMPDIR=" + temp}, "--keep"), startDemo(t, []string{"TMPDIR=" + temp}, "--keep")}
	interrupted, killed := awaitKept(sessions[0]), awaitKept(sessions[1])
	interrupted.tryExamples()

	// A terminal sends Ctrl-C to the whole process group.
	Expect(syscall.Kill(-interrupted.Command.Process.Pid, syscall.SIGINT)).To(Succeed())
	Eventually(interrupted.Session, time.Minute).Should(gexec.Exit())
	Expect(interrupted.survivors()).To(BeEmpty())
	Expect(string(interrupted.Err.Contents())).NotTo(ContainSubstring("data race"))

	killed.tryExamples()
	killed.Kill()
	Eventually(killed.survivors, time.Minute).Should(BeEmpty())

	Expect(os.ReadDir(temp)).To(BeEmpty())
	Expect("/run/shared").NotTo(BeAnExistingFile())
	Expect("/run/netns/node-1").NotTo(BeAnExistingFile())
}

func TestMissingProgramIsNamed(t *testing.T) {
	RegisterTestingT(t)
	session := startDemo(t, []string{"OVN_BIN_DIR=" + t.TempDir()})
	Eventually(session, time.Minute).Should(gexec.Exit(1))
	Expect(session.Err).To(gbytes.Say("found no ovn-northd.*make setup"))
}
