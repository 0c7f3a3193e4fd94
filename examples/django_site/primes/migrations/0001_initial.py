from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, verbose_name="ID")),
                ("limit", models.PositiveBigIntegerField()),
                ("primes", models.PositiveBigIntegerField(null=True)),
            ],
        ),
    )
