"""From the head's maps to each defect's outline, class and size."""
