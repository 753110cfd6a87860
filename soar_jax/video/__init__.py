"""From one file, folder of images or array to frames, by the video's own clock."""
