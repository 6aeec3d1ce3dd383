package forked_test

import (
	"fmt"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
)

func TestOnlyTheFirstTenantGetsTheTemplateThatNewStarted(t *testing.T) {
	b, manager := bare(t)
	started := currentTemplate(b)
	const seed = "hash('text')"
	first := value(t, open(t, manager.Tenant("first", 0), cellar.Spec{}), seed)
	if templates := b.inner.Templates(); len(templates) != 1 || templates["first"] != started {
		t.Fatalf("the templates are %v", templates)
	}
	if first != value(t, open(t, manager.Tenant("first", 0), cellar.Spec{}), seed) {
		t.Error("one tenant's sandboxes come from two templates")
	}
	if first == value(t, open(t, manager, cellar.Spec{}), seed) {
		t.Error("two tenants share a template")
	}
}

func TestIdleTenantsGiveUpTheirTemplates(t *testing.T) {
	b, manager := bare(t)
	veteran := open(t, manager.Tenant("oldest", 0), cellar.Spec{})
	for i := range forked.KeptSlots + 1 {
		_ = open(t, manager.Tenant(fmt.Sprint(i), 0), cellar.Spec{}).Close()
	}
	before := b.inner.Templates()
	if len(before) != forked.KeptSlots+2 {
		t.Fatalf("of the tenants that were active just now, %d have a template", len(before))
	}
	b.inner.AgeSlots()
	open(t, manager.Tenant("newest", 0), cellar.Spec{})
	if after := b.inner.Templates(); len(after) != forked.KeptSlots+1 || after["oldest"] != nil || after["0"] != nil {
		t.Errorf("the templates are %v", after)
	}
	eventually(t, "the unused template ends", func() bool { return !before["0"].Alive() })
	value(t, veteran, "1")
}
