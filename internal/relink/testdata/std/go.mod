module std.test

go 1.25
