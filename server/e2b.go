package server

// e2bRoutes is E2B's protocol.
func (s *Server) e2bRoutes() []*route { return nil }
