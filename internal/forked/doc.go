// Package forked makes sandboxes on this machine by forking a template that has
// already done its imports. It keeps the templates, the spares and the cgroups.
// How they are confined is up to a back end, which supplies a [Confiner].
package forked
