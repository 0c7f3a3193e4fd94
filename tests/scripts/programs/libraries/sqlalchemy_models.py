"""Declarative models, an engine and a session factory at the top."""

# Unguarded, it fails with: 'Session'

from concurrent.futures import ProcessPoolExecutor

from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

engine = create_engine("sqlite:///library.db")
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Shelf(Base):
    __tablename__ = "shelves"
    id: Mapped[int] = mapped_column(primary_key=True)
    books: Mapped[list["Book"]] = relationship()


class Book(Base):
    __tablename__ = "books"
    title: Mapped[str] = mapped_column(primary_key=True)
    shelf_id: Mapped[int] = mapped_column(ForeignKey("shelves.id"))


def titles(shelf_id):
    with Session() as session:
        return sorted(book.title for book in session.get(Shelf, shelf_id).books)


def first_book():
    with Session() as session:
        return session.scalars(select(Book).order_by(Book.title)).first()


if __name__ == "__main__":
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add(Shelf(id=1, books=[Book(title="Maps"), Book(title="Atlas")]))
    engine.dispose()
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(titles, 1).result())
        book = executor.submit(first_book).result()
        print(type(book) is Book, book.title)
