package annotation

// Behind is where the hub says, on a source, which members are behind, since when, and on which version.
const Behind = "flotilla.sh/behind"
