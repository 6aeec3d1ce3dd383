package cellar

var CleanPath = cleanPath

// Tenants counts the tenants that the manager keeps anything for.
func (m *Manager) Tenants() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.tenants)
}

const BuildFolder = buildFolder
