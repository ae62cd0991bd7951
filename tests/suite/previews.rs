//! What an approval says would be lost.
