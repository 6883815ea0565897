// Package resource answers the questions about an object that every controller
// and command asks: what names it, which members it is placed in, whether it is
// this hub's, and which type config covers it. It does no I/O.
package resource
