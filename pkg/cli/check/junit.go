package check

import "encoding/xml"

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Out     string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
}

// JUnit returns the Report as a JUnit XML file.
func (r *Report) JUnit() string {
	suite := junitSuite{Name: "ovnlb check", Tests: len(r.Cases), Failures: r.Count(Failed), Skipped: r.Count(Skipped)}
	for _, c := range r.Cases {
		out := junitCase{Class: "ovnlb", Name: c.title(), Seconds: c.Seconds}
		switch c.Status {
		case Failed:
			out.Failure = &junitMessage{c.Detail}
		case Skipped:
			out.Skipped = &junitMessage{c.Detail}
		case Passed:
			out.Out = c.Detail
		}
		suite.Cases = append(suite.Cases, out)
	}
	text, _ := xml.MarshalIndent(suite, "", "  ") // No field can fail to encode.
	return xml.Header + string(text)
}
