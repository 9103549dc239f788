"""Images, boxes, and one reader per format."""
