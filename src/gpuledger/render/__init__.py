"""The document model, and its terminal, HTML, mail and CSV forms. It computes no result."""
