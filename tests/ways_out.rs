//! Ways out of the sandbox, and ways to keep the operator out.
