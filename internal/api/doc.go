// Package api defines the messages on the loop's socket, and the one client that sends them.
//
// The protocol is JSON over HTTP. A request that the loop refuses has a status of 400 or more, and
// a Problem as its body. Commands and the loop share no other package that knows of both.
package api
