"""From a video file to a picture a second, and from a picture to what the backbone sees."""
