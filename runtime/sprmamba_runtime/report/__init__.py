"""Results for people: pages, subtitles, chapters, and video with the phase drawn on it."""
