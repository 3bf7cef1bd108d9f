"""What became of an email after its service took it. Each source makes `TrackingEvent`s."""
