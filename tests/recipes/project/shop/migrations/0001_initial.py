from django.db import migrations, models

from redislock import current_lease
from shop import record


def stock_up(apps, _editor):
    apps.get_model("shop", "Product").objects.create(sku="1", stock=20)
    record("migrations", lock=current_lease().name)


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Product", [("sku", models.TextField(primary_key=True)), ("stock", models.IntegerField())]
        ),
        migrations.CreateModel("HandledEvent", [("id", models.TextField(primary_key=True))]),
        migrations.CreateModel(
            "Order", [("id", models.AutoField(primary_key=True)), ("event", models.TextField())]
        ),
        migrations.RunPython(stock_up),
    )
