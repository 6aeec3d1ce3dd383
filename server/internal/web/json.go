package web

import (
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/jsonshape"
)

const (
	// MaxDepth and MaxValues bound each JSON message of every protocol.
	MaxDepth  = 64
	MaxValues = 100_000
	// valueCost is about the most memory that decoding one value takes.
	valueCost = 256
)

// CheckJSON refuses a message that is too deep or has too many values in its top levels, and returns what decoding those costs.
func CheckJSON(message []byte, levels int) (cost int64, err error) {
	switch shape := jsonshape.Of(message, levels); {
	case shape.Depth > MaxDepth:
		return 0, api.Invalid.Errorf("the JSON is nested over %d levels deep: send it flatter", MaxDepth)
	case shape.Values > MaxValues:
		return 0, api.TooLarge.Errorf("the JSON has %d values, over the limit of %d: send fewer, and upload data as a file", shape.Values, MaxValues)
	default:
		return int64(shape.Values) * valueCost, nil
	}
}

// AdmitJSON comes before any message is decoded. It is [CheckJSON], and counts the cost against the tenant until the request ends.
func (x *Exchange) AdmitJSON(message []byte, levels int) error {
	cost, err := CheckJSON(message, levels)
	if err != nil {
		return err
	}
	return x.held.growBody(&x.held.costliest, cost)
}

// AllLevels is for a message that is decoded whole.
const AllLevels = MaxDepth + 1

// ReadJSON returns the whole body, if it is within limit and may be decoded whole.
func (x *Exchange) ReadJSON(limit int64) ([]byte, error) {
	body, err := x.ReadAll(limit)
	if err != nil {
		return nil, err
	}
	return body, x.AdmitJSON(body, AllLevels)
}
