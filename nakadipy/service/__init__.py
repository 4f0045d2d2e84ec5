"""What the client, both bridges and stream applications share."""
