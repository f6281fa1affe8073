import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import javax.tools.ToolProvider;

/** Usage: Load javac|h2 SOURCE [forever]. Warms up, and prints the microseconds that as much work again takes. */
public class Load {
    static void compile(String source) {
        for (int i = 0; i < 30; i++) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d", "classes", source) != 0) {
                throw new IllegalArgumentException(source);
            }
        }
    }

    static void query() throws SQLException {
        try (Connection database = DriverManager.getConnection("jdbc:h2:mem:")) {
            database.createStatement().execute("create table sale(id int primary key, shop int, item varchar)");
            database.createStatement().execute("create index on sale(shop)");
            PreparedStatement insert = database.prepareStatement("insert into sale values(?, ?, ?)");
            PreparedStatement select =
                    database.prepareStatement("select item, count(*) from sale where shop = ? group by item");
            for (int id = 0; id < 60_000; id++) {
                insert.setInt(1, id);
                insert.setInt(2, id % 499);
                insert.setString(3, "item " + id % 31);
                insert.execute();
                select.setInt(1, id % 499);
                try (ResultSet rows = select.executeQuery()) {
                    rows.last();
                }
            }
        }
    }

    public static void main(String[] args) throws SQLException {
        long began = 0;
        for (int round = 0; round < 2 || args.length > 2; round++) {
            began = System.nanoTime();
            if (args[0].equals("javac")) compile(args[1]);
            else query();
        }
        System.out.println((System.nanoTime() - began) / 1000);
    }
}
