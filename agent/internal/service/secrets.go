package service

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/cellar/cellar/agent"
)

const (
	// A shorter key is a placeholder, such as "ollama", and may be a word of a message.
	shortestSecret = 8
	// Nothing this long is in a reply by chance.
	longSecret = 20
	redacted   = "[key]"
)

// secretNames mark the headers and query parameters that hold credentials.
var secretNames = []string{"auth", "key", "token", "secret", "passw", "credential", "cookie", "sig"}

// secrets holds the credentials that one request was sent with, longest first.
type secrets struct {
	mu  sync.Mutex
	all []string
}

func (s *secrets) add(secret string) {
	if len(secret) < shortestSecret {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	quoted, _ := json.Marshal(secret)
	s.all = append(s.all, secret, string(quoted[1:len(quoted)-1]), strings.ReplaceAll(secret, "/", `\/`), url.QueryEscape(secret))
	slices.SortFunc(s.all, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	s.all = slices.Compact(s.all)
}

func (s *secrets) addField(name string, values []string) {
	name = strings.ToLower(name)
	if name == ":authority" || !slices.ContainsFunc(secretNames, func(mark string) bool { return strings.Contains(name, mark) }) {
		return
	}
	for _, value := range values {
		s.add(value[strings.LastIndexByte(value, ' ')+1:]) // after any scheme, such as Bearer
	}
}

// addURL finds a gateway's key in its address.
func (s *secrets) addURL(address *url.URL) {
	password, _ := address.User.Password()
	s.add(password)
	for name, values := range address.Query() {
		s.addField(name, values)
	}
	for segment := range strings.SplitSeq(address.Path, "/") {
		// The name of a project, a deployment or a model has shorter words.
		if slices.ContainsFunc(strings.FieldsFunc(segment, unicode.IsPunct), func(word string) bool { return len(word) >= longSecret && isMixed(word) }) {
			s.add(segment)
		}
	}
}

func isMixed(text string) bool {
	return strings.ContainsFunc(text, unicode.IsDigit) && strings.ContainsFunc(text, unicode.IsLetter)
}

// inReplies leaves out a key such as "placeholder", which a model's code may hold and must keep.
func (s *secrets) inReplies() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.all), func(secret string) bool { return len(secret) < longSecret && !isMixed(secret) })
}

func redact(text string, secrets []string) string {
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, redacted)
	}
	return text
}

func (s *secrets) cleanMessage(message string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return redact(message, s.all)
}

// cleanPart is for gateways that send their complaints as the model's reply.
func (s *secrets) cleanPart(part *agent.Part) {
	secrets, native := s.inReplies(), string(part.Native)
	texts := []*string{&part.Text, &native}
	if call := part.ToolCall; call != nil {
		texts = append(texts, &call.ID, &call.Name, &call.Arguments)
	}
	if part.Code != nil {
		texts = append(texts, &part.Code.Source)
	}
	if part.Result != nil {
		texts = append(texts, &part.Result.Stdout, &part.Result.Stderr)
	}
	for _, text := range texts {
		*text = redact(*text, secrets)
	}
	if part.Native != nil {
		part.Native = json.RawMessage(native)
	}
}

// holdBack cleans streamed text, and keeps the end of it if the next piece may make that a credential.
func (s *secrets) holdBack(text string) (passed, held string) {
	secrets := s.inReplies()
	if text = redact(text, secrets); len(secrets) > 0 {
		for i := max(0, len(text)-len(secrets[0])); i < len(text); i++ {
			if slices.ContainsFunc(secrets, func(secret string) bool { return strings.HasPrefix(secret, text[i:]) }) {
				return text[:i], text[i:]
			}
		}
	}
	return text, ""
}
