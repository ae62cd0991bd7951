//! An agent cannot answer an approval, even from a terminal.
