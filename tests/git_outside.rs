//! Git outside the sandbox: which settings it obeys, and which objects a command gets.
