//! A session behaves as one shell would, whatever that shell and its start-up files.
