"""One file for each way of labelling images. `dht.data.layouts` chooses among them."""
