package native

import (
	"fmt"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

func templatesOf(b *backend) map[string]*template {
	b.mu.Lock()
	defer b.mu.Unlock()
	templates := map[string]*template{}
	for key, l := range b.slots {
		templates[key.tenant] = l.current
	}
	return templates
}

func TestOnlyTheFirstTenantGetsTheTemplateThatNewStarted(t *testing.T) {
	b, manager := bare(t)
	started := currentTemplate(b)
	const seed = "hash('text')"
	first := value(t, open(t, manager.Tenant("first", 0), cellar.Spec{}), seed)
	if templates := templatesOf(b); len(templates) != 1 || templates["first"] != started {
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
	for i := range keptSlots + 1 {
		_ = open(t, manager.Tenant(fmt.Sprint(i), 0), cellar.Spec{}).Close()
	}
	before := templatesOf(b)
	if len(before) != keptSlots+2 {
		t.Fatalf("of the tenants that were active just now, %d have a template", len(before))
	}
	b.mu.Lock()
	for _, l := range b.slots {
		l.lastUsed = l.lastUsed.Add(-idleSlotLife - time.Second)
	}
	b.mu.Unlock()
	open(t, manager.Tenant("newest", 0), cellar.Spec{})
	if after := templatesOf(b); len(after) != keptSlots+1 || after["oldest"] != nil || after["0"] != nil {
		t.Errorf("the templates are %v", after)
	}
	eventually(t, "the unused template ends", func() bool { return !before["0"].alive() })
	value(t, veteran, "1")
}
