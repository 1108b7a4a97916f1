//! One transaction: nothing is lost, and all that lands unasked can be taken back.
