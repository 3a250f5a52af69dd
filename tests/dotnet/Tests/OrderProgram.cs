using System.Transactions;

namespace Tests;

/// <summary>Programs as they were written for MSMQ and DTC. Only their app.config speaks of an outbox or inbox, and SQLite makes them share its connection.</summary>
internal static class OrderProgram
{
    public const string Option = "--program";

    /// <summary>How far the shop may get ahead of the head office.</summary>
    private const int Lead = 20;

    private const MessageQueueTransactionType Automatic = MessageQueueTransactionType.Automatic;

    public static void Run(string role)
    {
        using var queue = new MessageQueue(role == "shop" ? @"hq\private$\orders" : "orders") { Formatter = new XmlMessageFormatter([typeof(long)]) };
        switch (role)
        {
            case "shop":
                TakeOrders(queue);
                break;
            case "hq":
                BookOrders(queue);
                break;
            case "send-once":
                using (var scope = new TransactionScope())
                {
                    queue.Send(1L, Automatic);
                    scope.Complete();
                }

                break;
            default:
                Console.WriteLine(queue.Receive().Body);
                break;
        }
    }

    private static void TakeOrders(MessageQueue queue)
    {
        using var headOffice = Sqlite.Connect("hq.db");
        headOffice.Open();
        for (var attempt = 1; ; attempt++)
        {
            var booked = headOffice.Numbers("SELECT COUNT(*) FROM orders")[0];
            using (var scope = new TransactionScope())
            {
                var connection = Outbox.Default!.Database.ScopeConnection;
                var number = connection.Numbers("SELECT COUNT(*) FROM orders")[0];
                if (number < booked + Lead && !File.Exists("closed"))
                {
                    // An order that is rolled back has a number that must never arrive.
                    var commits = attempt % 7 != 0;
                    connection.Numbers($"INSERT INTO orders VALUES ({number})");
                    queue.Send(commits ? number : -1, Automatic);
                    if (commits)
                    {
                        scope.Complete();
                    }

                    continue;
                }
            }

            Thread.Sleep(5);
        }
    }

    private static void BookOrders(MessageQueue queue)
    {
        for (var attempt = 1; ; attempt++)
        {
            using var scope = new TransactionScope();
            var number = (long)queue.Receive(Automatic).Body;
            Inbox.Default!.Database.ScopeConnection.Numbers($"INSERT INTO orders VALUES ({number})");
            if (attempt % 11 != 0)
            {
                scope.Complete();
            }
        }
    }
}
