package cellar

var CleanPath = cleanPath
