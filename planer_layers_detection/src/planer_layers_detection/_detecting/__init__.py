"""What a `Detector` does around its net: fitting pictures, reading boxes, and drawing them."""
