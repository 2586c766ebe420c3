package cli_test

import (
	. "github.com/onsi/ginkgo/v2"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// The specs follow one installation through its life, since the last of them destroy it.
var _ = Describe("kubectl ovnlb", Ordered, ContinueOnFailure, func() {
	Context("with the default locality", func() {
		BeforeAll(func() { install(h.Auto) })
		accessSpecs()
		explainSpecs()
		healthySpec()
		vipSpec()
		topSpecs()
		waitSpecs()
	})
	Context("with the controller stopped", func() {
		BeforeAll(func() {
			install(h.Auto)
			stop()
		})
		staleSpecs()
	})
	Context("with --locality=native", func() {
		BeforeAll(func() { install(h.Native) })
		nativeSpec()
		faultySpec()
	})
	Context("cleanup", func() {
		BeforeAll(func() {
			install(h.Native)
			converge()
		})
		cleanupSpecs()
	})
})
