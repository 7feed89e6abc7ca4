from .design import ProductDesign as ProductDesign
from .design import design_products as design_products
from .reader import Product as Product
from .reader import ProductTable as ProductTable
from .reader import read_products as read_products
from .summary import ProductSummary as ProductSummary
from .summary import summarize_products as summarize_products
